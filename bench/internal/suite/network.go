//go:build linux

package suite

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/vif/netd/operator"
)

// switchable is the DUET_NAME of the program that has dedicatedAddr.
const switchable = "switchable"

var dedicatedAddr = netip.MustParsePrefix("198.18.0.10/24")

// A network is a network server on a rig's link.
type network struct {
	program string
	args    []string
	// lends offers dedicatedAddr and a bridged rig's vfLink.
	lends bool
	// direct moves the switchable program to the VF before any load.
	direct bool
	// bystanders attach, listen and get no traffic.
	bystanders []process.Command
}

// start returns once netd answers and all bystanders listen.
func (n *network) start(ctx context.Context, s *instance, wrapper []string) (err error) {
	args := append([]string{n.program, "netd", "--link", s.rig.link, "--addr", s.rig.duetAddr()}, n.args...)
	if n.lends {
		args = append(args, "--vf", vfLink, "--pool", fmt.Sprintf("%s-%[1]s", dedicatedAddr.Addr()))
	}
	s.netd, err = s.launch(process.Command{Args: args}, wrapper)
	if err != nil {
		return err
	}
	if err := awaitListeners(ctx, s, 0); err != nil {
		return err
	}
	for _, bystander := range n.bystanders {
		if _, err := s.launch(bystander, nil); err != nil {
			return err
		}
	}
	return awaitListeners(ctx, s, len(n.bystanders))
}

func awaitListeners(ctx context.Context, s *instance, want int) error {
	return s.await(ctx, "netd was not ready", func(ctx context.Context) error {
		status, err := operator.QueryStatus(ctx, s.rig.dir)
		listeners := slices.DeleteFunc(status.Apps, func(app operator.AppStatus) bool { return len(app.Ports) == 0 })
		if err == nil && len(listeners) < want {
			return fmt.Errorf("only %d of %d programs listen", len(listeners), want)
		}
		return err
	})
}

// place puts the running server on the link where it is to be measured.
func (n *network) place(ctx context.Context, s *instance) error {
	if !n.direct {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	_, err := operator.Switch(ctx, s.rig.dir, switchable, "direct")
	return err
}

func withEnv(c process.Command, env ...string) process.Command {
	c.Env = slices.Concat(c.Env, env)
	return c
}

func onShared(c process.Command) process.Command { return withEnv(c, "DUET_LINK=shared", "DUET_ADDR=") }

func onDedicated(c process.Command) process.Command {
	return withEnv(c, "DUET_LINK=shared:dedicated", "DUET_ADDR="+dedicatedAddr.String(), "DUET_NAME="+switchable)
}
