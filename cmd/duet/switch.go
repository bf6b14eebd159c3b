package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/vif/netd/operator"
)

func newSwitch(dir *string) *cobra.Command {
	return &cobra.Command{
		Use: "switch NAME direct|shared|auto", Short: "Move a program between the network server and a direct link", Args: takes(2),
		Long: "Move a program, given by name, pid or address, with its connections open. With auto, netd moves it as the load changes.",
		RunE: within(maxDrain+time.Minute, func(ctx context.Context, cmd *cobra.Command, args []string) error {
			name, mode := args[0], strings.ToLower(strings.TrimSpace(args[1]))
			pause, err := operator.Switch(ctx, *dir, name, mode)
			switch out := cmd.OutOrStdout(); {
			case err != nil:
			case mode == "auto":
				_, err = fmt.Fprintf(out, "%s now follows its load\n", name)
			case pause == 0:
				_, err = fmt.Fprintf(out, "%s is %s already\n", name, mode)
			default:
				_, err = fmt.Fprintf(out, "%s is now %s; it paused for %.3f ms\n", name, mode, pause.Seconds()*1000)
			}
			return err
		}),
	}
}
