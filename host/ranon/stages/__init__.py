"""The stages that ranon.pipeline strings together."""
