// What a game adds to the site. Its lobby serves a file of this name in place of this one.

/** By the name in the address. One called `play` takes the place of the site's own. */
export const views = {};

/** Called as any view is shown, with a signal that ends with it. */
export const onView = (name, signal) => {};
