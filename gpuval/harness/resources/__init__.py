"""The buffers, images and samplers that a shader is given."""
