package guest

import (
	"bufio"
	"fmt"
	"io"
	"strings"
)

// watch copies the console to log until it ends, and reports whether the test passed.
func watch(console io.Reader, log io.Writer) (passed bool) {
	for lines := bufio.NewReader(console); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return passed
		}
		fmt.Fprintln(log, "|", strings.TrimRight(line, "\r\n"))
		passed = passed || strings.Contains(line, passMark)
	}
}
