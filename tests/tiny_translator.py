"""A tiny random Marian model, saved as the opus-mt models are. What it writes is nonsense."""

import io
import json
import warnings
from pathlib import Path

import tiny


def save_translator(folder) -> Path:
    import sentencepiece
    import torch
    import transformers

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    texts = [text for example in tiny.examples(24) for text in (example.question, example.context)]
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=trained, vocab_size=60, hard_vocab_limit=False, minloglevel=2
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    tokens = ["</s>", "<unk>", *(pieces.id_to_piece(index) for index in range(3, len(pieces))), "<pad>"]
    files = [folder / name for name in ("source.spm", "target.spm", "vocab.json")]
    for file in files[:2]:
        file.write_bytes(trained.getvalue())
    files[2].write_text(json.dumps({token: index for index, token in enumerate(tokens)}), encoding="utf-8")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
        transformers.MarianTokenizer(*map(str, files)).save_pretrained(folder)

    shape = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.MarianConfig(
        vocab_size=len(tokens),
        d_model=16,
        max_position_embeddings=128,
        init_std=1.0,  # at the usual scale, the output would not depend on the input
        pad_token_id=len(tokens) - 1,
        decoder_start_token_id=len(tokens) - 1,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in shape.items()},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.MarianMTModel(config).save_pretrained(folder)
    return folder
