"""Tiny random models with real tokenizers of each family, and a small task that they can learn."""

import itertools
import json
import string
from pathlib import Path

from robustqa.data.records import Answer, Example
from robustqa.results.leaderboard import write_answers

NAMES = ["Ines", "Rua", "Omar", "Lena", "Tomas", "Mira"]
TOWNS = ["Oslo", "Tavira", "Lima", "Perth", "Quito", "Riga"]
THINGS = ["tea", "goats", "maps", "bread"]
WORDS = """the gate is red today trades with we saw old port ellen fashion returned kiln in met who what where does
live lives sells sell and a big small large barn holds house home town city quiet busy market morning early""".split()  # noqa: SIM905
VOCABULARY = WORDS + [word.lower() for word in NAMES + TOWNS + THINGS]


def tokenizer(family):
    import transformers
    from tokenizers import pre_tokenizers

    if family == "roberta":
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        words = ["Ġ" + word for word in VOCABULARY + NAMES + TOWNS]
        merges = list(dict.fromkeys((word[:cut], word[cut]) for word in words for cut in range(1, len(word))))
        tokens = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet()), *(a + b for a, b in merges)]
        return transformers.RobertaTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=merges)
    if family == "xlm-roberta":
        pieces = ["▁", *string.ascii_letters, *string.digits, *".,?'", *("▁" + w for w in VOCABULARY + NAMES + TOWNS)]
        scored = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>"]] + [(piece, -5.0) for piece in pieces]
        return transformers.XLMRobertaTokenizer(vocab=[*scored, ("<mask>", 0.0)])
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation, "1990s", *VOCABULARY]
    vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens + ["##" + letter for letter in letters]))}
    return (transformers.DistilBertTokenizer if family == "distilbert" else transformers.BertTokenizer)(vocab=vocab)


def save_model(folder, family="distilbert", head="qa", seed=0, dropout=0.1, blocks=2):
    import torch
    import transformers

    words = tokenizer(family)
    common = {"vocab_size": len(words), "pad_token_id": words.pad_token_id, "max_position_embeddings": 514}
    if family == "distilbert":
        shape = {"dim": 32, "hidden_dim": 64, "n_layers": blocks, "n_heads": 2}
        rates = ["dropout", "attention_dropout", "qa_dropout"]
    else:
        shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": blocks, "num_attention_heads": 2}
        rates = ["hidden_dropout_prob", "attention_probs_dropout_prob"]
    config = transformers.AutoConfig.for_model(family, **common, **shape, **dict.fromkeys(rates, dropout))
    torch.manual_seed(seed)
    kind = transformers.AutoModelForQuestionAnswering if head == "qa" else transformers.AutoModelForMaskedLM
    kind.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return Path(folder)


def examples(count, dataset="towns", skip=0):
    """Where somebody lives (`towns`), or what they sell (any other name), in passages of several lengths."""
    made = []
    facts = itertools.islice(itertools.product(THINGS, NAMES, TOWNS), skip, skip + count)
    for index, (thing, name, town) in enumerate(facts, skip):
        context = "The market is busy. " * (index % 4) + f"{name} lives in {town} and sells {thing}."
        question, text = (
            (f"Where does {name} live?", town) if dataset == "towns" else (f"What does {name} sell?", thing)
        )
        made.append(Example(f"{dataset}{index}", question, context, (Answer(text, context.rindex(text)),), dataset))
    return made


def write_dataset(path, items, labelled=True):
    def question(item):
        answers = [{"text": answer.text, "answer_start": answer.start} for answer in item.answers or ()]
        return {"id": item.id, "question": item.question, "answers": answers if labelled else []}

    paragraphs = [{"context": item.context, "qas": [question(item)]} for item in items]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"data": [{"title": "tiny", "paragraphs": paragraphs}]}), encoding="utf-8")


def write_submission(path, answers):
    """Write these answers by their ids, as a --sub-file for one of the course's datasets."""
    write_answers(path, [Example(id_, "Who?", "", dataset="race") for id_ in answers], [*answers.values()])


def write_sentences(path, count, skip=0):
    """A CoNLL file about who lives where."""
    facts = itertools.islice(itertools.product(THINGS, NAMES, TOWNS), skip, skip + count)
    lines = "{1} B-PER\nlives O\nin O\nPort B-LOC\n{2} I-LOC\nand O\nsells O\n{0} O\n\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines.format(*fact) for fact in facts), encoding="utf-8")
    return path


def save_tagger(folder):
    import torch
    import transformers

    labels = dict(enumerate(["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]))
    config = transformers.AutoConfig.from_pretrained(save_model(folder, "bert"))
    config.id2label, config.label2id = labels, {label: number for number, label in labels.items()}
    torch.manual_seed(0)
    transformers.AutoModelForTokenClassification.from_config(config).save_pretrained(folder)
    return Path(folder)
