// ---- Float convolutions ----
//
// The biases are followed by the two bounds of the activation.

HELPER float clamp_float(float x, const float *bounds) {
  x = bounds[0] > x ? bounds[0] : x;
  return bounds[1] < x ? bounds[1] : x;
}

// The weights are [outputs / 4][taps down][taps across][inputs][4], with zeros for outputs that are not there.
SHARED void convolve_floats(unsigned char *arena, const Layer *layer, int32_t row) {
  FENCE(arena);
  const int32_t image = row / layer->down.outputs, y = row % layer->down.outputs;
  const int32_t inputs = layer->inputs, outputs = layer->outputs;
  const float *biases = (const float *)layer->biases;
  const Taps down = taps_inside(&layer->down, y);
  for (int32_t x = 0; x < layer->across.outputs; x++) {
    const Taps across = taps_inside(&layer->across, x);
    float *out = (float *)(void *)(row_at(arena, &layer->out, image, y) + x * layer->out.pixel_step);
    for (int32_t first = 0; first < outputs; first += 4) {
      float a = 0, b = 0, c = 0, d = 0;
      for (int32_t i = down.first; i < down.stop; i++) {
        const unsigned char *source = row_at(arena, &layer->source, image, down.start + i * layer->down.dilation);
        for (int32_t j = across.first; j < across.stop; j++) {
          const int32_t pixel = across.start + j * layer->across.dilation;
          const float *in = (const float *)(const void *)(source + pixel * layer->source.pixel_step);
          const int32_t tap = (first / 4 * layer->down.taps + i) * layer->across.taps + j;
          const float *w = (const float *)layer->weights + tap * inputs * 4;
          for (const float *end = in + inputs; in != end; in++, w += 4) {
            a += *in * w[0], b += *in * w[1], c += *in * w[2], d += *in * w[3];
          }
        }
      }
      const float sums[4] = {a, b, c, d};
      for (int32_t k = 0; k < 4 && first + k < outputs; k++) {
        out[first + k] = clamp_float(sums[k] + biases[first + k], biases + outputs);
      }
    }
  }
}

// The weights are [taps down][taps across][channels].
SHARED void depthwise_floats(unsigned char *arena, const Layer *layer, int32_t row) {
  FENCE(arena);
  const int32_t image = row / layer->down.outputs, y = row % layer->down.outputs, channels = layer->outputs;
  const float *biases = (const float *)layer->biases;
  const Taps down = taps_inside(&layer->down, y);
  for (int32_t x = 0; x < layer->across.outputs; x++) {
    const Taps across = taps_inside(&layer->across, x);
    float *out = (float *)(void *)(row_at(arena, &layer->out, image, y) + x * layer->out.pixel_step);
    for (int32_t k = 0; k < channels; k++) out[k] = 0;
    for (int32_t i = down.first; i < down.stop; i++) {
      const unsigned char *source = row_at(arena, &layer->source, image, down.start + i * layer->down.dilation);
      for (int32_t j = across.first; j < across.stop; j++) {
        const int32_t pixel = across.start + j * layer->across.dilation;
        const float *in = (const float *)(const void *)(source + pixel * layer->source.pixel_step);
        const float *w = (const float *)layer->weights + (i * layer->across.taps + j) * channels;
        for (int32_t k = 0; k < channels; k++) out[k] += in[k] * w[k];
      }
    }
    for (int32_t k = 0; k < channels; k++) out[k] = clamp_float(out[k] + biases[k], biases + channels);
  }
}
