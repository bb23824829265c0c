"""Which file of `ops/` holds each op. The registry imports a file when a model first needs one of its ops."""

BUILTIN_OPS_BY_FILE = {
    "basic_math": "ADD ADD_N DIV MUL SQUARED_DIFFERENCE SUB",
    "batch_matmul": "BATCH_MATMUL",
    "binary_math": """
        ATAN2 BITWISE_XOR FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW RIGHT_SHIFT STABLEHLO_ADD STABLEHLO_AND
        STABLEHLO_CLAMP STABLEHLO_COMPARE STABLEHLO_DIVIDE STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY
        STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_SHIFT_LEFT STABLEHLO_SUBTRACT
    """,
    "cast": "BITCAST CAST STABLEHLO_CONVERT",
    "concatenation": "CONCATENATION PACK SPLIT SPLIT_V UNPACK",
    "control_flow": "CALL_ONCE IF STABLEHLO_CASE STABLEHLO_COMPOSITE STABLEHLO_WHILE WHILE",
    "convolution": "CONV_2D CONV_3D CONV_3D_TRANSPOSE DEPTHWISE_CONV_2D TRANSPOSE_CONV",
    "curves": "ELU GELU LOGISTIC STABLEHLO_LOGISTIC STABLEHLO_TANH TANH",
    "embedding": "EMBEDDING_LOOKUP EMBEDDING_LOOKUP_SPARSE HASHTABLE_LOOKUP",
    "fft": "RFFT2D",
    "fill": "FILL MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT RANGE ZEROS_LIKE",
    "fully_connected": "FULLY_CONNECTED",
    "gather": "GATHER GATHER_ND",
    "hashtables": "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE",
    "logic": """
        EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR NOT_EQUAL SELECT SELECT_V2
        STABLEHLO_SELECT
    """,
    "lstm": "BIDIRECTIONAL_SEQUENCE_LSTM LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
    "non_max_suppression": "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5",
    "normalize": "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION",
    "pad": "BATCH_TO_SPACE_ND MIRROR_PAD PAD PADV2 SPACE_TO_BATCH_ND",
    "pooling": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "quantize": "DENSIFY DEQUANTIZE FAKE_QUANT QUANTIZE",
    "random_numbers": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM STABLEHLO_RNG_BIT_GENERATOR",
    "rectifiers": "HARD_SWISH LEAKY_RELU PRELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1",
    "reduce": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "reshape": "BROADCAST_ARGS EXPAND_DIMS RANK RESHAPE SHAPE SQUEEZE",
    "resize": "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "resource_variables": "ASSIGN_VARIABLE READ_VARIABLE VAR_HANDLE",
    "reverse": "REVERSE_SEQUENCE REVERSE_V2",
    "rnn": "BIDIRECTIONAL_SEQUENCE_RNN RNN SVDF UNIDIRECTIONAL_SEQUENCE_RNN",
    "scatter": """
        DILATE DYNAMIC_UPDATE_SLICE SCATTER_ND SEGMENT_SUM SPARSE_TO_DENSE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN
        UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM
    """,
    "search": "ARG_MAX ARG_MIN BUCKETIZE CUMSUM TOPK_V2 UNIQUE WHERE",
    "slices": "SLICE STRIDED_SLICE",
    "softmax": "LOG_SOFTMAX SOFTMAX",
    "stablehlo_indexing": "STABLEHLO_GATHER STABLEHLO_SCATTER",
    "stablehlo_windows": "REDUCE_WINDOW STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW",
    "text_features": "LSH_PROJECTION SKIP_GRAM",
    "transpose": "BROADCAST_TO DEPTH_TO_SPACE SPACE_TO_DEPTH TILE TRANSPOSE",
    "unary_math": """
        ABS CEIL COMPLEX_ABS COS EXP FLOOR IMAG LOG NEG REAL ROUND RSQRT SIGN SIN SQRT SQUARE STABLEHLO_ABS
        STABLEHLO_CBRT STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_NEGATE
        STABLEHLO_RSQRT
    """,
}

CUSTOM_OPS_BY_FILE = {
    "attention": """
        gated_delta_update odml.scaled_dot_product_attention odml.update_external_kv_cache odml.update_kv_cache
    """,
    "audio": "AudioSpectrogram Mfcc",
    "detection": "TFLite_Detection_PostProcess",
    "experts": "moe",
    "fft": """
        FlexFFT FlexFFT2D FlexFFT3D FlexIFFT FlexIFFT2D FlexIFFT3D FlexIRFFT FlexIRFFT2D FlexIRFFT3D FlexRFFT FlexRFFT2D
        FlexRFFT3D aeq.hadamard_rotation
    """,
    "flex_aliases": """
        FlexAbs FlexAdd FlexAddN FlexAddV2 FlexAll FlexAny FlexArgMax FlexArgMin FlexAssignVariableOp FlexAtan2
        FlexAudioSpectrogram FlexAvgPool FlexBatchMatMul FlexBatchMatMulV2 FlexBatchMatMulV3 FlexBatchToSpaceND
        FlexBiasAdd FlexBiasAddV1 FlexBitcast FlexBitwiseAnd FlexBitwiseOr FlexBitwiseXor FlexBroadcastArgs
        FlexBroadcastTo FlexBucketize FlexCast FlexCeil FlexClipByValue FlexComplexAbs FlexConcat FlexConcatV2
        FlexConv2D FlexConv2DBackpropInput FlexConv3D FlexConv3DBackpropInputV2 FlexCos FlexCumsum FlexDepthToSpace
        FlexDepthwiseConv2dNative FlexDiv FlexElu FlexEqual FlexExp FlexExpandDims FlexFakeQuantWithMinMaxArgs
        FlexFakeQuantWithMinMaxVars FlexFill FlexFloor FlexFloorDiv FlexFloorMod FlexGather FlexGatherNd FlexGatherV2
        FlexGreater FlexGreaterEqual FlexHashTableV2 FlexImag FlexLRN FlexLeakyRelu FlexLeftShift FlexLess FlexLessEqual
        FlexLog FlexLogSoftmax FlexLogicalAnd FlexLogicalNot FlexLogicalOr FlexLookupTableFindV2 FlexLookupTableImportV2
        FlexMatMul FlexMatrixDiag FlexMatrixDiagV2 FlexMatrixDiagV3 FlexMatrixSetDiag FlexMatrixSetDiagV2
        FlexMatrixSetDiagV3 FlexMax FlexMaxPool FlexMaxPoolV2 FlexMaximum FlexMean FlexMfcc FlexMin FlexMinimum
        FlexMirrorPad FlexMod FlexMul FlexMultinomial FlexNeg FlexNotEqual FlexOneHot FlexPack FlexPad FlexPadV2 FlexPow
        FlexProd FlexRandomStandardNormal FlexRandomUniform FlexRange FlexRank FlexReadVariableOp FlexReal FlexRealDiv
        FlexRelu FlexRelu6 FlexReshape FlexResizeBilinear FlexResizeNearestNeighbor FlexReverseSequence FlexReverseV2
        FlexRightShift FlexRound FlexRsqrt FlexScatterNd FlexSegmentSum FlexSelect FlexSelectV2 FlexShape FlexSigmoid
        FlexSign FlexSin FlexSlice FlexSoftmax FlexSpaceToBatchND FlexSpaceToDepth FlexSparseToDense FlexSplit
        FlexSplitV FlexSqrt FlexSquare FlexSquaredDifference FlexSqueeze FlexStridedSlice FlexSub FlexSum FlexTanh
        FlexTile FlexTopKV2 FlexTranspose FlexTruncateMod FlexUnique FlexUnpack FlexUnsortedSegmentMax
        FlexUnsortedSegmentMin FlexUnsortedSegmentProd FlexUnsortedSegmentSum FlexVarHandleOp FlexWhere FlexZerosLike
    """,
    "flex_gradients": """
        FlexBiasAddGrad FlexBroadcastGradientArgs FlexEluGrad FlexLeakyReluGrad FlexRelu6Grad FlexReluGrad FlexRsqrtGrad
        FlexSigmoidGrad FlexSoftmaxCrossEntropyWithLogits FlexSoftplusGrad FlexSparseSoftmaxCrossEntropyWithLogits
        FlexSqrtGrad FlexTanhGrad
    """,
    "flex_identity": """
        FlexCheckNumerics FlexCheckNumericsV2 FlexDeepCopy FlexEnsureShape FlexIdentity FlexIdentityN
        FlexPlaceholderWithDefault FlexPreventGradient FlexShapeN FlexSnapshot FlexStopGradient
    """,
    "flex_sliding": """
        FlexAvgPool3D FlexAvgPool3DGrad FlexAvgPoolGrad FlexConv2DBackpropFilter FlexConv3DBackpropFilterV2
        FlexMaxPool3D FlexMaxPool3DGrad FlexMaxPoolGrad
    """,
    "hashtables": "FlexLookupTableSizeV2",
    "mediapipe": "Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D",
    "mediapipe_crops": "Landmarks2TransformMatrix TransformLandmarks TransformTensorBilinear",
    "non_max_suppression": """
        FlexCombinedNonMaxSuppression FlexNonMaxSuppressionV2 FlexNonMaxSuppressionV3 FlexNonMaxSuppressionV4
        FlexNonMaxSuppressionV5
    """,
    "quantize": "NumericVerify",
    "signal_filter_bank": """
        SignalFilterBank SignalFilterBankLog SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalPCAN
    """,
    "signal_spectra": "SignalEnergy SignalFftAutoScale SignalIrfft SignalRfft SignalWindow",
    "signal_streams": "SignalDelay SignalFramer SignalOverlapAdd SignalStacker",
    "tensor_lists": """
        FlexEmptyTensorList FlexTensorListConcatV2 FlexTensorListElementShape FlexTensorListFromTensor
        FlexTensorListGather FlexTensorListGetItem FlexTensorListLength FlexTensorListPopBack FlexTensorListPushBack
        FlexTensorListReserve FlexTensorListResize FlexTensorListScatterIntoExistingList FlexTensorListScatterV2
        FlexTensorListSetItem FlexTensorListStack TensorListElementShape TensorListFromTensor TensorListGetItem
        TensorListLength TensorListPopBack TensorListPushBack TensorListReserve TensorListSetItem TensorListStack
        VariantAddN VariantZerosLike
    """,
    "unary_math": "FlexErf",
}
