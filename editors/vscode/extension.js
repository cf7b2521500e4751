// Starts `canc lsp` for specs and signature files.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("canc").get("path");
  client = new LanguageClient("canc", { command, args: ["lsp"] }, { documentSelector: [{ language: "canspec" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
