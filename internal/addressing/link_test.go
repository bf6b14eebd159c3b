package addressing_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// setCarrier also loses every frame while there is none.
func (l *lan) setCarrier(up bool) {
	state := driver.State{Info: nic.Info{MAC: ourMAC, MTU: 1500}, Down: !up}
	l.out.unplugged = !up
	l.stack.SetLinkState(state)
	l.SetLink(state)
}

func TestChecksForDuplicatesWaitForTheCarrier(t *testing.T) {
	for _, taken := range theirs {
		l := newLAN(t, taken.String(), "")
		l.out.unplugged = true // A device that is being reset may claim a carrier at first.
		l.pass(60 * time.Millisecond)
		l.setCarrier(false)
		assert.False(t, l.pass(5*time.Second).Has(taken.Addr()))
		l.setCarrier(true)
		l.pass(2 * time.Second)
		assert.ErrorContains(t, l.join(), "another host")
	}
}

func TestAnAddressIsAnnouncedOnlyWithACarrierAndAfterEachFlap(t *testing.T) {
	l := newLAN(t, "198.18.0.2/24,2001:2::2/64", "")
	l.setCarrier(false)
	l.out.unplugged = false // so that an early announcement would show
	l.pass(12 * time.Second)
	require.NoError(t, l.join(), "a program starts in the end with its cable out")
	assert.Empty(t, l.announced)
	for range 2 {
		l.setCarrier(true)
		l.pass(time.Minute)
		addr := ip("198.18.0.2")
		assert.Equal(t, []netip.Addr{addr, addr, addr, addr}, l.announced)
		l.announced = nil
		l.setCarrier(false)
	}
}

func TestDHCPAsksAsSoonAsTheCarrierComes(t *testing.T) {
	l := newLAN(t, "dhcp", "")
	l.lease("198.18.0.2")
	l.setCarrier(false)
	require.False(t, l.pass(40*time.Second).Leased)
	l.setCarrier(true)
	require.True(t, l.pass(time.Second/2).Leased)

	requests := l.heard[dhcpv4.MessageTypeRequest]
	l.setCarrier(false)
	l.setCarrier(true)
	assert.True(t, l.pass(time.Second/2).Leased)
	assert.Equal(t, requests+1, l.heard[dhcpv4.MessageTypeRequest], "the lease is confirmed")
}

func TestARenewalThatWasLostWithALinkIsRepeatedOnTheNext(t *testing.T) {
	l := newLAN(t, "dhcp", "")
	l.lease("198.18.0.2")
	first := l.pass(time.Second).LeaseEnd
	l.out.unplugged = true
	l.pass(55 * time.Second)
	l.setCarrier(true)
	assert.Greater(t, l.pass(time.Second).LeaseEnd, first)
}
