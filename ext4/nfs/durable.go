package nfs

import (
	"errors"
	"math/rand/v2"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

func (s *server) newVerifier() { s.verifier.Store(rand.Uint64()) }

// makeDurable finishes a change that ended with err, by making the nodes that it touched durable.
func (s *server) makeDurable(err error, nodes ...volume.Node) error {
	for _, node := range nodes {
		if err == nil {
			err = s.flush(s.volume.SyncNode, node)
		}
	}
	return err
}

func (s *server) flush(sync func(volume.Node) error, node volume.Node) error {
	err := sync(node)
	if errors.Is(err, syscall.ESTALE) { // it was removed meanwhile, and that must last instead
		err = s.volume.Sync()
	}
	if err != nil {
		s.newVerifier() // so that clients send again what they have not seen committed
	}
	return err
}
