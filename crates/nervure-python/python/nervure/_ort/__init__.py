"""Stand-ins for the part of ONNX Runtime's API that scripts use."""
