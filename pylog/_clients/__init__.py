"""Producers, consumers and transactions."""
