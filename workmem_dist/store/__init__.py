"""The only package that knows a Redis command, a script's name or how a field is packed."""
