from robustqa.ner.recipe import TAGGING

NER_SETTINGS = TAGGING.stream_defaults
