"""Draws a model's latents in two dimensions: `uv run tools/viz_latent_space.py --latest`."""

from sparring.modes.cli import main
from sparring.modes.viz_latent_space import viz_latent_space

if __name__ == "__main__":
    main(viz_latent_space)
