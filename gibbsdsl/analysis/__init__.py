"""Questions about a block of variables: its terms, dependence and colouring."""
