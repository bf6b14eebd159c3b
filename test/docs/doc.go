// Package docs has only tests, of what the README and the manual say about the tree.
package docs
