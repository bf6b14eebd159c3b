package netd

import "github.com/duet/duet/vif/netd/operator"

// These names have moved to package operator.
type (
	Status    = operator.Status
	AppStatus = operator.AppStatus
)

// QueryStatus has moved to package operator.
var QueryStatus = operator.QueryStatus
