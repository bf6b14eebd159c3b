//go:build !linux

package tcp

import "sync"

var claims sync.Map

// claim holds a namespace against the rest of this process.
func claim(identity string) (release func(), err error) {
	if _, taken := claims.LoadOrStore(identity, nil); taken {
		return nil, errClaimed
	}
	return func() { claims.Delete(identity) }, nil
}
