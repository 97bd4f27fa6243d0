"""Loading, running, editing and saving Hugging Face encoders."""
