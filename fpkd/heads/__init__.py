"""Stage 2: from cached features to a trained head. Nothing here touches media or encoders."""
