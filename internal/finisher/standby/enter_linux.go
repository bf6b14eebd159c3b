package standby

import "github.com/duet/duet/internal/finisher/launch"

func init() { launch.Enter(launch.Link, standBy) }
