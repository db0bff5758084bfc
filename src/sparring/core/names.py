"""What an observation holds beside its parts. H counts action heads, and L their logits."""

MASKS = "masks"  # (H,) bool: the heads that can have an effect now
LEGAL = "legal"  # (L,) bool, if the spec has `legal_masks`: the choices that may be made now
JOINED = "joined"  # (1,) bool, if the spec has `joins`: the seat has just entered, with no memory
ROLE = "role"  # the part that says, one-hot, which of the spec's `roles` a seat has
