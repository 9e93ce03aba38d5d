"""Reads plans: from files, from models' replies and from CrewAI's tasks.yaml."""
