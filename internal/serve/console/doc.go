// Package console serves the web console: static files, embedded as they are written.
//
// The pages hold no data and decide nothing. They call the same HTTP API as any other client,
// so a user's rights apply to them unchanged. They build every element through the DOM and
// never parse text as markup, and the Content-Security-Policy makes the browser hold them to that.
package console
