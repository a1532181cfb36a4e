package main

import (
	"fmt"
	"strings"
)

var propertyEscapes = strings.NewReplacer(`\\`, `\`, `\:`, ":", `\=`, "=", `\ `, " ", `\#`, "#", `\!`, "!")

// parseProperties reads a Java properties file, such as Kafka's server.properties.
// The last of a name wins, as it does for Kafka.
func parseProperties(text string) (map[string]string, error) {
	if strings.ContainsRune(text, 0) {
		return nil, fmt.Errorf("the file is not UTF-8: save it in that encoding")
	}
	text = strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n").Replace(text)
	values, lines := map[string]string{}, strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		line, number := strings.TrimSpace(lines[i]), i+1
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		for i+1 < len(lines) && (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 {
			i++
			line = line[:len(line)-1] + strings.TrimSpace(lines[i])
		}
		end := strings.IndexAny(line, "=: \t")
		if end <= 0 {
			return nil, fmt.Errorf("line %d: write %.80q as NAME=VALUE", number, line)
		}
		value := strings.TrimSpace(line[end:])
		if strings.HasPrefix(value, "=") || strings.HasPrefix(value, ":") {
			value = strings.TrimSpace(value[1:])
		}
		values[line[:end]] = propertyEscapes.Replace(value)
	}
	return values, nil
}
