package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/vif/netd/operator"
)

func newUpgrade(dir *string) *cobra.Command {
	return &cobra.Command{
		Use: "upgrade", Short: "Replace the forwarder with the program now on disk", Args: takes(0),
		RunE: within(time.Minute, func(ctx context.Context, cmd *cobra.Command, _ []string) error {
			status, err := operator.Upgrade(ctx, *dir)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "upgraded; the forwarder is now pid %d\n", status.Netd.ForwarderPID)
			}
			return err
		}),
	}
}
