package main

import "github.com/spf13/cobra"

func newSS(*string) *cobra.Command { return &cobra.Command{Use: "ss NAME", Hidden: true} }
