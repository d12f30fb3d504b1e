"""The ways to run a program from Python: in the engine, in torch, or in ONNX Runtime."""
