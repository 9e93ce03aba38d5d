"""Views of a namespace, built on its event streams."""
