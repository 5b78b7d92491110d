extends: fast
decoder: {name: prototypes}
