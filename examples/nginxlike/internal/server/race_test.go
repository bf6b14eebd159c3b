//go:build race

package server

// poolsLeak is set where sync.Pool drops items on purpose.
const poolsLeak = true
