package xdp

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
)

// A hook is the place in the kernel's receive path where the link takes its frames. The numbers appear in handovers.
type hook uint8

const (
	nativeHook  hook = iota // XDP, in the driver
	genericHook             // XDP, run by the kernel for any device
	tcHook                  // a packet socket, and a program at tc ingress
)

var hookNames = []string{nativeHook: "native", genericHook: "generic", tcHook: "tc"}

func (h hook) String() string { return hookNames[h] }

// A deviceName is the text after "xdp:", parsed.
type deviceName struct {
	iface    string
	hook     hook
	forced   bool // no other hook may be used
	copyMode bool
}

// Interface returns the name of the interface in the text after "xdp:", which options may follow.
func Interface(device string) string {
	iface, _, _ := strings.Cut(device, ",")
	return strings.TrimSpace(iface)
}

func parseDeviceName(text string) (deviceName, error) {
	name := deviceName{iface: Interface(text)}
	for _, option := range strings.Split(text, ",")[1:] {
		option = strings.ToLower(strings.TrimSpace(option))
		value, isHook := strings.CutPrefix(option, "hook=")
		switch number := slices.Index(hookNames, value); {
		case option == "copy":
			name.copyMode = true
		case isHook && number >= 0 && !name.forced:
			name.hook, name.forced = hook(number), true
		default:
			return deviceName{}, fmt.Errorf("%w: the option %q is unknown or repeated; write xdp:IFACE[,hook=native|tc|generic][,copy]", syscall.EINVAL, option)
		}
	}
	return name, nil
}
