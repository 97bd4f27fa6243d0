from robustqa.augment.corpus import split_sentences

sentences = split_sentences
