"""Seeds and random generators that leave the user's own alone, and the draws that every route shares."""
