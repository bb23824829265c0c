"""An HTTP server with OpenAI's API, for language models and text encoders."""
