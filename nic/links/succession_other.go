//go:build !linux

package links

import "github.com/duet/duet/nic/driver"

func (Name) succeed(driver.Options, int) *Inheritance { return new(Inheritance) }
