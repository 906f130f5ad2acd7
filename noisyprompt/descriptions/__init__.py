"""Generate descriptions and synonyms of classes with a language model."""
