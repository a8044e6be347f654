"""Serving a tokenizer in other programs: GGUF files for llama.cpp, and checking their ids."""
