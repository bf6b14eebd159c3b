package guest

import (
	"bufio"
	"fmt"
	"io"
	"strings"
)

// monitorMark starts a line of the console that is a command for QEMU's monitor.
const monitorMark = "guest: monitor: "

// SetCarrier plugs or unplugs the cable of the slot's NIC, and returns before that has happened. It is called inside the guest.
func (s Slot) SetCarrier(up bool) {
	state := "off"
	if up {
		state = "on"
	}
	fmt.Println(monitorMark+"set_link", s.ID(), state)
}

// watch copies the console to log until it ends, and reports whether the test passed.
func watch(console io.Reader, log, monitor io.Writer) (passed bool) {
	for lines := bufio.NewReader(console); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return passed
		}
		fmt.Fprintln(log, "|", strings.TrimRight(line, "\r\n"))
		if _, command, ok := strings.Cut(line, monitorMark); ok {
			fmt.Fprintln(monitor, strings.TrimSpace(command))
		}
		passed = passed || strings.Contains(line, passMark)
	}
}
