package hostnet

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/internal/addressing/netconf"
)

func TestASecondInterfaceKeepsItsDefaultRouteForAnswers(t *testing.T) {
	via := func(router string) netconf.Route {
		return netconf.Route{To: netip.MustParsePrefix("0.0.0.0/0"), Via: netip.MustParseAddr(router)}
	}
	var both table
	both.setRoutes([]route{{via("198.18.0.4"), 400, true}, {via("198.19.0.2"), 200, false}, {via("198.18.0.3"), 300, true}, {via("198.19.0.1"), 100, false}})
	assert.Equal(t, []netconf.Route{via("198.18.0.3")}, both.own)
	assert.False(t, both.reaches(netip.MustParseAddr("198.19.9.9")), "dials go the kernel's way")
}
