package vfio

import (
	"fmt"
	"regexp"
	"strings"
)

// An Address is a PCI address as sysfs spells it.
type Address string

var addressForm = regexp.MustCompile(`^([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)

// ParseAddress reads an address as lspci prints it, with or without the domain.
func ParseAddress(text string) (Address, error) {
	match := addressForm.FindStringSubmatch(strings.ToLower(text))
	switch {
	case match == nil:
		return "", fmt.Errorf("%q is not a PCI address; give one such as 0000:01:00.0, from lspci -D", text)
	case match[1] == "":
		return Address("0000:" + match[0]), nil
	}
	return Address(match[0]), nil
}
