package sysfs

import (
	"fmt"
	"regexp"
	"strings"
)

// A PCIAddress is a PCI address as sysfs spells it.
type PCIAddress string

var pciAddressForm = regexp.MustCompile(`^([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)

// ParsePCIAddress reads an address as lspci prints it, with or without the domain.
func ParsePCIAddress(text string) (PCIAddress, error) {
	match := pciAddressForm.FindStringSubmatch(strings.ToLower(text))
	switch {
	case match == nil:
		return "", fmt.Errorf("%q is not a PCI address; give one such as 0000:01:00.0, from lspci -D", text)
	case match[1] == "":
		return PCIAddress("0000:" + match[0]), nil
	}
	return PCIAddress(match[0]), nil
}
