"""The files of a shard folder, as trainers and tokgate read them."""
