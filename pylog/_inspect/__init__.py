"""Look into, check and rescue the files of a store or a Kafka broker, with no server running."""
