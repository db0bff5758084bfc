"""Draws a model's latents in two dimensions: `uv run tools/viz_latent_space.py --latest`."""

from sparring.cli.main import main
from sparring.cli.tools.viz_latent_space import viz_latent_space

if __name__ == "__main__":
    main(viz_latent_space)
