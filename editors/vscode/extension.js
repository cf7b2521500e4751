// Starts `canc lsp` for specs and signature files.
const { window, workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("canc").get("path");
  client = new LanguageClient("canc", { command, args: ["lsp"] }, { documentSelector: [{ language: "canspec" }] });
  const advice = `"${command} lsp" did not start. Install canc with its extra "lsp", and set canc.path to its full path.`;
  return client.start().catch(() => window.showErrorMessage(advice));
};

exports.deactivate = () => client?.stop();
