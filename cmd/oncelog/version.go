package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in release builds.
var version string

func newVersion(a *app) *cobra.Command {
	return a.jsonCommand(&cobra.Command{
		Use:   "version",
		Short: "Print the version of this program",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			result := map[string]string{"version": buildVersion(), "go": runtime.Version(), "platform": platform}
			return a.print(result, func(t *table) {
				t.row("oncelog " + buildVersion() + " " + runtime.Version() + " " + platform)
			})
		},
	})
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
