"""A tiny random model of any family, with a tokenizer that has that family's special tokens."""

import string
from pathlib import Path

import tiny
import torch
import transformers

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
# For each family: whose tokenizer it has, and its settings. The weights are large, so that a fault shows in the logits.
FAMILIES = {
    "albert": ("Albert", SHAPE | {"embedding_size": 16}),
    "bert": ("bert", SHAPE),
    "big_bird": ("BigBird", SHAPE | {"block_size": 2, "num_random_blocks": 1}),
    "camembert": ("xlm-roberta", SHAPE),
    "convbert": ("bert", SHAPE | {"embedding_size": 32}),
    "data2vec-text": ("roberta", SHAPE),
    "deberta": ("roberta", SHAPE | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "deberta-v2": ("DebertaV2", SHAPE | {"relative_attention": True, "pos_att_type": ["c2p"], "legacy": False}),
    "distilbert": ("distilbert", {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 2}),
    "electra": ("bert", SHAPE | {"embedding_size": 16}),
    "ernie": ("bert", SHAPE),
    "fnet": ("Albert", {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}),
    "funnel": ("Funnel", {"d_model": 32, "d_inner": 64, "n_head": 2, "d_head": 16, "block_sizes": [1, 1, 1]}),
    "longformer": ("roberta", SHAPE | {"attention_window": 8}),
    "megatron-bert": ("bert", SHAPE),
    "mobilebert": ("bert", SHAPE | {"embedding_size": 16, "intra_bottleneck_size": 16, "initializer_range": 0.15}),
    "modernbert": ("distilbert", SHAPE | {"local_attention": 8}),
    "mpnet": ("roberta", SHAPE),
    "rembert": ("Albert", SHAPE | {"input_embedding_size": 16, "output_embedding_size": 16}),
    "roberta": ("roberta", SHAPE),
    "roformer": ("bert", SHAPE),
    "splinter": ("Splinter", SHAPE),
    "squeezebert": ("bert", SHAPE | {"embedding_size": 32}),
    "xlm": ("distilbert", {"emb_dim": 32, "n_layers": 2, "n_heads": 2, "pad_index": 0}),
    "xlm-roberta": ("xlm-roberta", SHAPE),
    "xlnet": ("XLNet", {"d_model": 32, "d_inner": 64, "n_layer": 2, "n_head": 2}),
    "gpt2": ("roberta", {"n_embd": 32, "n_layer": 2, "n_head": 2}),
    "llama": ("roberta", SHAPE),
    "t5": ("xlm-roberta", {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 2}),
}
HEADS = {"qa": "AutoModelForQuestionAnswering", "mlm": "AutoModelForMaskedLM", "none": "AutoModel"}


def tokenizer(kind):
    if kind.islower():
        return tiny.tokenizer(kind)
    make = getattr(transformers, f"{kind}Tokenizer")
    if kind in ("Funnel", "Splinter"):
        own = ["<pad>", "<unk>", "<cls>", "<sep>", "<mask>", "<s>", "</s>"] if kind == "Funnel" else ["[QUESTION]"]
        vocabulary = tiny.tokenizer("bert").get_vocab()
        return make(vocab=vocabulary | {token: len(vocabulary) + at for at, token in enumerate(own)})
    specials = dict.fromkeys(["<unk>", "<s>", "</s>", "[UNK]", *make().all_special_tokens])
    words = tiny.VOCABULARY + tiny.NAMES + tiny.TOWNS
    pieces = ["▁", *string.ascii_letters, *string.digits, *".,?'", *("▁" + word for word in words)]
    return make(vocab=[(token, 0.0) for token in specials] + [(piece, -5.0) for piece in pieces])


def save_model(folder, family, head="qa", words=None, **changes):
    kind, shape = FAMILIES[family]
    words = words or tokenizer(kind)
    ids = {f"{role}_token_id": getattr(words, f"{role}_token_id") for role in ("pad", "sep", "cls", "bos", "eos")}
    if family == "splinter":
        ids["question_token_id"] = words.question_token_id
    settings = {"vocab_size": len(words), "initializer_range": 0.2, **ids, **shape, **changes}
    torch.manual_seed(0)
    model = getattr(transformers, HEADS[head]).from_config(transformers.AutoConfig.for_model(family, **settings))
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return Path(folder)
