"""Works out what an original and its rewrite say of each other, with no device."""
