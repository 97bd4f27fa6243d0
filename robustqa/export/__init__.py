"""Write a model as an ordinary Hugging Face folder, with a model card and, if it is asked for, ONNX."""
