"""Games, each behind the batched `Arena` interface."""
