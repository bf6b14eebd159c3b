package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/internal/operations/inspect"
)

// reportLimit is how long a program, or netd, has to describe itself.
const reportLimit = 5 * time.Second

// askProgram finds the stack that the user means, and puts that name before ask's error.
func askProgram(ctx context.Context, dir, name string, ask func(inspect.Target) error) error {
	ctx, cancel := context.WithTimeout(ctx, reportLimit)
	defer cancel()
	target, err := inspect.Choose(ctx, dir, name)
	if err != nil {
		return err
	}
	if err := ask(target); err != nil {
		return fmt.Errorf("%s: %w", inspect.Printable(name), err)
	}
	return nil
}

// completeProgram offers the names of running programs for a first argument.
func completeProgram(dir *string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if len(args) == 0 {
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
			defer cancel()
			for _, s := range sampleStacks(ctx, inspect.Find(*dir)) {
				if s.err == nil {
					names = append(names, s.report.Name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
