//go:build !race

package server

const poolsLeak = false
